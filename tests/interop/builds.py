"""Builds the examples side by side, in a copy, so that nothing is written to the checkout."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "interop"

_TOOLS = ("go", "java", "mvn", "node", "npm", "kcat")
_BUILD_TIMEOUT_SECONDS = 600
_BUILDS = {
    "go": ["go", "build", "-buildvcs=false", "-o", "bin/", "./..."],
    "java": ["mvn", "--quiet", "--batch-mode", "dependency:copy-dependencies"],
    "node": ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"],
}


class Builds:
    def __init__(self, folder):
        missing = [tool for tool in _TOOLS if shutil.which(tool) is None]
        assert not missing, f"Install {', '.join(missing)}: see examples/interop/README.md."
        leftovers = shutil.ignore_patterns("node_modules", "target", "package-lock.json")
        self._folder = shutil.copytree(EXAMPLES, folder, ignore=leftovers, dirs_exist_ok=True)
        self._threads = ThreadPoolExecutor(len(_BUILDS))
        self._builds = {language: self._threads.submit(self._build, language) for language in _BUILDS}

    def producer(self, language):
        """The command, less the user's id."""
        if language == "kcat":
            return [self._folder / "kcat" / "produce.sh"]
        folder = self._builds[language].result()
        schema = ROOT / "schemas" / "enqueue.avsc"
        return {
            "go": [folder / "bin" / "producer"],
            "java": ["java", "-cp", folder / "target" / "dependency" / "*", folder / "Produce.java", schema],
            "node": ["node", folder / "produce.js"],
        }[language]

    def worker(self):
        return [self._builds["go"].result() / "bin" / "worker"]

    def _build(self, language):
        folder = self._folder / language
        done = subprocess.run(
            _BUILDS[language],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=_BUILD_TIMEOUT_SECONDS,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return folder

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self._threads.shutdown()
