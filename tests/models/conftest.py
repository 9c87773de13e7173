import pytest

from bench import engines


def pytest_addoption(parser):
    parser.addoption(
        "--engine",
        choices=engines.NAMES,
        default="ferrule",
        help="the engine under test; a peer shows whether a failure is the test's own",
    )


@pytest.fixture
def engine(request):
    return request.config.getoption("--engine", "ferrule")
