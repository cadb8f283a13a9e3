"""The bounds on a record. With the topic's limit in bytes, they bound its cost in time and memory."""

# In one array or map. Writing enforces it too, so whatever is written can be read.
MAX_ITEMS = 100_000

# Levels of arrays and objects in a schema's text, and in the JSON form, its payload included.
MAX_JSON_DEPTH = 128

# For a schema that is not ours.
MAX_SCHEMA_CHARACTERS = 262_144
MAX_AVRO_DEPTH = 32

# Such a schema can describe values that take no bytes. So a record may have only FREE_VALUES, and a few for
# each of its bytes, up to MAX_VALUES.
MAX_VALUES = 4_000_000
MAX_VALUES_PER_BYTE = 4
FREE_VALUES = 1_000
