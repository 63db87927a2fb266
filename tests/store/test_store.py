import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from audit.schema import Frozen
from audit.store.archives import pack, unpack, unpack_arrays
from audit.store.documents import DamagedError, Kind, NewerFormatError, seal, unseal
from audit.store.evidence import Evidence
from audit.store.side_files import pack_scores, read_scores
from audit.store.store import Store


class Note(Frozen):
    text: str


class SignedNote(Frozen):
    words: str


NOTE = Kind("note", Note)
NOTE_2 = Kind("note", SignedNote, migrations=(lambda fields: {"words": fields["text"]},))
SEALED = seal(NOTE, Note(text="kept"))
PACKED = pack(NOTE, Note(text="kept"), {"values": np.arange(8.0)})


def test_an_older_format_is_migrated_and_a_newer_one_refused():
    assert unseal(NOTE_2, SEALED, "file").value == SignedNote(words="kept")
    with pytest.raises(NewerFormatError, match="upgrade"):
        unseal(NOTE, seal(NOTE_2, SignedNote(words="new")), "file")


def test_reformatting_is_not_an_edit():
    pretty = json.dumps(json.loads(SEALED), indent=2, sort_keys=True).replace("\n", "\r\n")
    assert unseal(NOTE, pretty.encode(), "file").value.text == "kept"


@given(st.integers(0, len(SEALED)), st.integers(0, 200), st.binary(max_size=4))
def test_a_damaged_document_never_reads_as_something_else(start, length, inserted):
    try:
        value = unseal(NOTE, SEALED[:start] + inserted + SEALED[start + length :], "file").value
    except DamagedError:
        return
    assert value.text == "kept"


@given(st.integers(0, len(PACKED)), st.integers(0, 2000), st.binary(max_size=4))
def test_a_damaged_archive_never_reads_as_something_else(start, length, inserted):
    try:
        value, arrays = unpack(NOTE, PACKED[:start] + inserted + PACKED[start + length :], "file")
    except DamagedError:
        return
    assert value.text == "kept"
    assert {name: array.tolist() for name, array in arrays.items()} == {"values": [*range(8)]}


def test_a_pickle_is_never_loaded():
    file = io.BytesIO()
    np.savez(file, trap=np.array([{}], object))
    with pytest.raises(DamagedError, match="Object arrays"):
        unpack_arrays(file.getvalue(), "file")


def test_a_side_file_cannot_lie_outside_the_store(tmp_path):
    with pytest.raises(DamagedError, match="cannot name a side file"):
        Store(tmp_path).attachment(NOTE, "key", "../../secret", "")


def test_the_first_store_wins_unless_its_copy_is_damaged(tmp_path):
    first, second = Store(tmp_path / "a"), Store(tmp_path / "b")
    for store in (first, second):
        for key in ("x", "y"):
            store.write(NOTE, key, Note(text=store.root.name))
    first.path(NOTE, "y").write_text("{")
    evidence = Evidence([first.root, second.root])
    assert {found.key: found.value.text for found in evidence.all(NOTE)} == {"x": "a", "y": "b"}
    assert [str(first.path(NOTE, "y")) in problem for problem in evidence.damaged] == [True]


def test_scores_come_back_within_their_rounding():
    scores, labels = np.random.default_rng(0).random((50, 10)), np.arange(50)[:, None] % 10
    arrays = unpack_arrays(pack_scores({("test", 7): scores}, {"test": labels}), "file")
    again, same_labels = read_scores(arrays, "test", 7)
    assert np.abs(again - scores).max() <= 0.0005
    assert (same_labels == labels).all()
    assert read_scores(arrays, "test", 8) is None


def test_a_remembered_document_is_read_anew_once_its_file_changes(tmp_path):
    kind, store = Kind("note", Note, remembered=True), Store(tmp_path)
    store.write(kind, "key", Note(text="one"))
    assert store.read(kind, "key") is store.read(kind, "key")
    store.write(kind, "key", Note(text="two"))
    assert store.read(kind, "key").value.text == "two"


def test_only_the_arrays_asked_for_are_unpacked():
    assert unpack_arrays(PACKED, "file", ["values", "absent"]).keys() == {"values"}
