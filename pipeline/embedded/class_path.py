"""Kafka's class path, verified at every start and downloaded when it is incomplete."""

import os

from pipeline.embedded.jars import jar_cache_dir, pinned_jars


def kafka_class_path(maven_mirror: str | None = None) -> str:
    jars, folder = pinned_jars(), jar_cache_dir()
    if not all(jar.is_intact_in(folder) for jar in jars):
        # Imported late: these are slow to load, needed once, and partly in the `dev` extra.
        from pipeline.embedded.download import download_jars
        from pipeline.settings import load_settings

        download_jars(jars, folder, maven_mirror or load_settings().maven_mirror)
    return os.pathsep.join(str(folder / jar.file_name) for jar in jars)
