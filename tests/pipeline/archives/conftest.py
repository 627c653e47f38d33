import time

import pytest


@pytest.fixture(scope="module", autouse=True)
def central_european_time():
    """In 2026, its clocks skip from 02:00 to 03:00 on 29 March, and repeat that hour on 25 October."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()
