"""The bounds on a record. With the topic's limit in bytes, they bound its cost in time and memory."""

# In one array or map. Writing enforces it too, so whatever is written can be read.
MAX_ITEMS = 100_000

# Levels of arrays and objects in the JSON form, counting the record itself and its payload.
MAX_JSON_DEPTH = 128

# For a schema that is not ours.
MAX_SCHEMA_CHARACTERS = 262_144
MAX_AVRO_DEPTH = 32

# Such a schema can describe values that take no bytes, so the size of a record does not bound their number.
MAX_VALUES = 4_000_000
MAX_VALUES_PER_BYTE = 16
FREE_VALUES = 1_000
