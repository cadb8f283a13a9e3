"""Makes `schemas/` importable as `pipeline_schemas` in an editable install.

A wheel renames the folder as it is built. An editable install only extends `sys.path`, which cannot rename,
so this module replaces itself with the real package. It is never shipped in a wheel.
"""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

_spec = spec_from_file_location(__name__, Path(__file__).resolve().parents[2] / "schemas" / "__init__.py")
assert _spec is not None
assert _spec.loader is not None
sys.modules[__name__] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
