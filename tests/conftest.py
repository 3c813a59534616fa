import os

# No test may ask a server that it has not started.
os.environ.pop("DEBUGINFOD_URLS", None)


def pytest_addoption(parser):
    parser.addoption("--silicon", action="store_true", help="use this machine, not the emulator")
