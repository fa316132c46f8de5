import io
import os
import pickle
import struct

import numpy as np
import pytest
import torch
from edm2_files import edm2_content, write_edm2, write_edm2_reference, write_pickle
from safetensors.torch import save_file

from cfg_guidance.errors import UserError
from cfg_guidance.store import pickles
from cfg_guidance.store.pickles import is_plain_pickle, load_pickle


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def view(storage, shape, strides, offset=0):
    return Call(torch._utils._rebuild_tensor_v2, storage, offset, shape, strides, False, {})


def storage_bytes(count):
    return torch.zeros(count).__reduce_ex__(4)[1][0].__reduce__()[1][0]


def storage(data):
    return Call(torch.storage._load_from_bytes, data)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.pkl"


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_data_comes_back_as_it_was(path, protocol):
    plain = {"a": [1, -(2**40), 0.5, None, True, "é", b"x" * 300], 2: ((), (1,), (1, 2, 3, 4)), "set": {1, "a"}}
    matrix = np.arange(6.0).reshape(2, 3)
    arrays = [matrix, matrix, matrix.T, matrix[:, 1], np.float32(2), np.int64(3), np.array([True]), np.zeros((0, 2))]
    tensors = [torch.arange(6.0).view(2, 3).T[1:], torch.tensor(2).half(), torch.ones(2).bfloat16(), torch.empty(0)]
    found = load_pickle(write_pickle(path, [plain, arrays, tensors], protocol))
    assert found[0] == plain
    for ours, theirs in zip(found[1], arrays, strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_array_equal(ours, theirs, strict=True)
    torch.testing.assert_close(found[2], tensors, atol=0, rtol=0)


def test_an_object_is_its_name_and_attributes_and_its_source_is_not_run(path):
    content = edm2_content()
    network = load_pickle(write_pickle(path, content))["ema"]
    assert (network.name, network.state["label_dim"]) == ("Precond", 4)
    assert network.state["_modules"]["unet"].state["_parameters"]["out_gain"] == content["ema"].unet.out_gain


@pytest.mark.parametrize("spelling", [b"numpy.core", b"numpy._core"])
def test_both_of_numpys_spellings_are_read(path, spelling):
    path.write_bytes(pickle.dumps(np.eye(2), 3).replace(b"numpy._core", spelling))
    assert load_pickle(path).tolist() == [[1, 0], [0, 1]]


def test_reference_statistics_are_read(path):
    found = load_pickle(write_edm2_reference(path, fid=([1, 2], np.eye(2)), fd_dinov2=([3], [[4]])))
    assert (found["fid"]["mu"].tolist(), found["fd_dinov2"]["sigma"].tolist()) == ([1, 2], [[4]])
    assert found["fid"]["sigma"].flags.writeable


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("in_a_storage", [False, True])
def test_another_name_is_refused_and_never_called(path, tmp_path, protocol, in_a_storage):
    data = pickle.dumps(Call(os.mkdir, str(tmp_path / "made")), protocol)
    path.write_bytes(pickle.dumps(storage(data)) if in_a_storage else data)
    with pytest.raises(UserError, match=r"holds a pickled \w+\.mkdir"):
        load_pickle(path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (np.array([None]), "dtype 'O8'"),
        (np.zeros(2, "i4,i4"), "dtype 'V8'"),
        (np.zeros(2, ">f8"), "little-endian"),
        ({(1, 2): 3}, "tuple as a key"),
        (Call(np.ndarray, (10**12,)), "damaged"),
        (view(storage(storage_bytes(4)), (10**6, 10**6), (0, 0)), "more values than its storage"),
        (view(storage(storage_bytes(4)), (2,), (10**9,)), "out of bounds"),
        (view(storage(storage_bytes(4)), (2,), (1,), offset=3), "out of bounds"),
        (storage(storage_bytes(4)[:-4]), "does not hold the values"),
        ([view(each, (999,), (1,)) for each in [storage(storage_bytes(999))] * 50], "far more values than it holds"),
    ],
)
def test_odd_content_is_refused(path, content, cause):
    with pytest.raises(UserError, match=cause):
        load_pickle(write_pickle(path, content))


@pytest.mark.parametrize("opcode", [pickle.BINBYTES8, pickle.BYTEARRAY8, pickle.BINUNICODE8, pickle.FRAME])
def test_a_length_beyond_the_file_is_refused(path, opcode):
    path.write_bytes(b"\x80\x05" + opcode + struct.pack("<Q", 2**50) + b"N.")
    with pytest.raises(UserError, match="cut short"):
        load_pickle(path)


def test_a_torn_file_is_refused(path):
    whole = write_edm2(path).read_bytes()
    for length in [0, 1, 2, 11, *range(100, len(whole), len(whole) // 7), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"a\.pkl is cut short"):
            load_pickle(path)


@pytest.mark.parametrize(("limit", "cause"), [("MOST_BYTES", "the limit for a pickle"), ("MOST_OPCODES", "over 99 ")])
def test_a_file_over_a_limit_is_refused(path, monkeypatch, limit, cause):
    monkeypatch.setattr(pickles, limit, 99)
    with pytest.raises(UserError, match=cause):
        load_pickle(write_pickle(path, list(range(100))))


def test_only_a_plain_pickle_is_taken_for_one(path, tmp_path):
    assert is_plain_pickle(write_edm2(path))
    assert not is_plain_pickle(tmp_path)
    assert not is_plain_pickle(tmp_path / "absent")
    for options in ({}, *({"_use_new_zipfile_serialization": False, "pickle_protocol": each} for each in (2, 4))):
        torch.save({"a": torch.ones(1)}, path, **options)
        assert not is_plain_pickle(path)
    np.savez(archive := io.BytesIO(), a=np.ones(1))
    path.write_bytes(archive.getvalue())
    assert not is_plain_pickle(path)
    save_file({"a" * 1096: torch.ones(1)}, path)
    assert path.read_bytes().startswith(b"\x80\x04")  # The length of its header.
    assert not is_plain_pickle(path)
