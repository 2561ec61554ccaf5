from tests.sdk.conftest import recording  # noqa: F401
