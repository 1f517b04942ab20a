"""How a checkpoint reaches the other ranks. tests/launching resumes real ones."""

import pickle
from unittest import mock

import torch

from workbench.training.group import Group
from workbench.training.sharing import share_tensors


def sent_and_received(value):
    """The pickles and tensors that rank 0 sends, and what rank 1 makes of them."""
    pickles, tensors = [], []

    def send(box, *_, **__):
        pickles.append(pickle.dumps(box))

    def receive(box, *_, **__):
        box[:] = pickle.loads(pickles[0])

    ways = {"broadcast_object_list": send, "broadcast": lambda one, _: tensors.append(one)}
    with mock.patch.multiple("torch.distributed", **ways):
        share_tensors(Group(0, 2), value)
    coming = iter(tensors)
    ways = {"broadcast_object_list": receive, "broadcast": lambda one, _: one.copy_(next(coming))}
    with mock.patch.multiple("torch.distributed", **ways):
        return pickles, tensors, share_tensors(Group(1, 2), None)


def test_weights_are_neither_pickled_nor_copied_and_tied_ones_go_once():
    weight = torch.randn(300, 200)
    state = {"embedding": weight, "output": weight.detach(), "part": weight.T[5:, ::2]}
    (outline,), (sent,), received = sent_and_received(state)
    assert len(outline) < 1000
    assert (sent.data_ptr(), sent.nbytes) == (weight.data_ptr(), weight.nbytes)
    torch.testing.assert_close(received, state, rtol=0, atol=0)
    assert len({one.untyped_storage().data_ptr() for one in received.values()}) == 1


def test_all_that_a_checkpoint_can_hold_arrives():
    model = torch.nn.BatchNorm1d(3).bfloat16().state_dict()
    odd = [torch.empty(0, 2), torch.tensor([True]), torch.eye(2).to_sparse()]
    *_, received = sent_and_received({"model": model, "odd": odd, "loader": {"epoch": 3}})
    torch.testing.assert_close([received["model"], received["odd"]], [model, odd], rtol=0, atol=0)
    assert received["loader"] == {"epoch": 3} and received["model"]._metadata == model._metadata
    assert sent_and_received(None)[2] is None
