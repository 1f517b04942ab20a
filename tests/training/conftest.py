import pytest
import toys


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    return toys.write_speech(tmp_path_factory.mktemp("speech"))


@pytest.fixture(scope="session")
def held_out(tmp_path_factory):
    return toys.write_speech(tmp_path_factory.mktemp("held-out"), 101, seed=1)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, speech, held_out):
    """The folder of a finished run that has learnt most of the toy words."""
    out = tmp_path_factory.mktemp("trained")
    toys.train(toys.SMALL, out, {"epochs": 8}, train=speech, valid=held_out)
    return out
