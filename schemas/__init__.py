"""The Avro contracts, installed as `pipeline_schemas` and read with `importlib.resources`."""
