import pytest

import tensorspan as ts


@pytest.fixture
def start():
    """`start()` gives a session in which all the variables so far are initialised."""

    def started(device="numpy:0"):
        session = ts.Session(devices=[device], fallback=False)
        session.run(ts.variables_initializer(ts.global_variables() + ts.local_variables()))
        return session

    return started
