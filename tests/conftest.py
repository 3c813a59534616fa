def pytest_addoption(parser):
    parser.addoption("--silicon", action="store_true", help="use this machine, not the emulator")
