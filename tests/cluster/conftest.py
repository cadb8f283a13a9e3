from tests.spine.conftest import gate, wire, workers

__all__ = ["gate", "wire", "workers"]
