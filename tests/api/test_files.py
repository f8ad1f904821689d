"""Files are NumPy's and safetensors', in both directions."""

import io
import json
from dataclasses import dataclass

import numpy as np
import pytest
import safetensors.numpy
from support import sample

import rawkern as rk

HOST = sample((3, 4))


@pytest.mark.parametrize("host", [HOST, HOST.T, HOST[::-1, ::2], HOST > 0, HOST + 1j, HOST[0, 0], HOST[:0]])
def test_npy_goes_both_ways(tmp_path, host):
    rk.save(tmp_path / "ours", rk.asarray(host))
    np.save(tmp_path / "theirs", np.asarray(host).astype(host.dtype.newbyteorder(">")))
    np.testing.assert_array_equal(np.load(tmp_path / "ours.npy"), host, strict=True)
    rk.testing.assert_array_equal(rk.load(tmp_path / "theirs.npy"), host, strict=True)


@pytest.mark.parametrize("save", [rk.savez, rk.savez_compressed, np.savez])
def test_an_archive_names_its_arrays(save):
    file, x = io.BytesIO(), rk.asarray(HOST)
    save(file, x, second=x[0], count=3, title="text")
    file.seek(0)
    with rk.load(file) as archive:
        assert sorted(archive.files) == ["arr_0", "count", "second", "title"] and "title" in archive
        assert (archive["second"].tolist(), int(archive["count"])) == (HOST[0].tolist(), 3)
        with pytest.raises(TypeError, match="holds only numbers"):
            archive["title"]


def test_nothing_is_pickled_or_unpickled_unasked(tmp_path):
    objects, path = np.array([{}]), tmp_path / "objects.npy"
    np.save(path, objects)
    for call in (
        lambda: rk.load(path),
        lambda: rk.save(io.BytesIO(), objects),
        lambda: rk.savez(io.BytesIO(), objects),
    ):
        with pytest.raises(ValueError, match="allow_pickle"):
            call()


def test_bfloat16_is_refused_before_the_file_is_touched(tmp_path):
    for save in (rk.save, rk.savez):
        with pytest.raises(TypeError, match="save_safetensors"):
            save(tmp_path / "x", rk.empty(2, rk.bfloat16))
    assert list(tmp_path.iterdir()) == []


def test_text_reads_as_numpy_reads_it(tmp_path):
    path = tmp_path / "table.csv"
    rk.savetxt(path, rk.asarray(HOST), delimiter=",")
    rk.testing.assert_array_equal(rk.loadtxt(path, np.float32, delimiter=","), HOST, strict=True)
    path.write_bytes("\ufeffa;b\r\n1;2\r\n3;\r\n".encode())  # as a spreadsheet saves it
    found = rk.genfromtxt(path, delimiter=";", skip_header=1, encoding="utf-8-sig")
    rk.testing.assert_array_equal(found, [[1, 2], [3, np.nan]])
    with pytest.raises(ValueError, match="could not convert"):
        rk.loadtxt(path, delimiter=";")


def test_raw_bytes_and_iterables(tmp_path):
    x = rk.asarray(HOST).T
    x.tofile(tmp_path / "raw")
    for found in (
        rk.fromfile(tmp_path / "raw", "f4"),
        rk.frombuffer(x.tobytes(), "f4"),
        rk.fromiter(HOST.T.flat, "f4"),
    ):
        assert found.tolist() == HOST.T.ravel().tolist()
    assert rk.fromstring("1 2", int, sep=" ").tolist() == [1, 2]


@dataclass
class Layer:
    weight: object
    bias: object = None


def test_a_tree_goes_into_safetensors_under_its_keys(tmp_path):
    x, path = rk.asarray(HOST), tmp_path / "model.safetensors"
    rk.save_safetensors(path, {"layers": [Layer(x.T), Layer(x.astype(rk.bfloat16), x[0, 0])]})
    found = rk.load_safetensors(path)
    assert sorted(found) == ["layers.0.weight", "layers.1.bias", "layers.1.weight"]
    assert (found["layers.1.weight"].dtype, found["layers.1.bias"].shape) == (rk.bfloat16, ())
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["layers.0.weight"], HOST.T, strict=True)
    with pytest.raises(ValueError, match="a name of its own"):
        rk.save_safetensors(path, {"a.b": x, "a": {"b": x}})


def test_an_index_gathers_the_shards_beside_it(tmp_path):
    index = tmp_path / "model.safetensors.index.json"
    for at, name in enumerate("ab"):
        safetensors.numpy.save_file({name: HOST[at]}, tmp_path / f"{name}.safetensors")
    index.write_text(json.dumps({"weight_map": {name: f"{name}.safetensors" for name in "ab"}}))
    assert {name: x.tolist() for name, x in rk.load_safetensors(index).items()} == dict(
        zip("ab", HOST[:2].tolist(), strict=True)
    )
    index.write_text(json.dumps({"weight_map": {"a": "../a.safetensors"}}))
    with pytest.raises(ValueError, match="must name files beside it"):
        rk.load_safetensors(index)
