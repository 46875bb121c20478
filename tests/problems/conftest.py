from tests.corpus.server import site  # noqa: F401
