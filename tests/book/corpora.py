"""Corpora that a reader might name in a first cell."""

import soundfile

import workbench as wb

#: Paths within the real data: a corpus, and its translation if it has one.
REAL = {
    "AMI's lengths": ["lengths/ami.tsv"],
    "dev-clean's lengths": ["lengths/librispeech_dev_clean.tsv"],
    "a table with no targets": ["lengths/librispeech_train_clean_100.tsv"],
    "Multi30k's validation set": ["corpora/multi30k/val.en", "corpora/multi30k/val.de"],
    "four utterances": ["corpora/LibriSpeech/test-clean"],
    "AN4": ["corpora/an4/test"],
    "LibriSpeech": ["corpora/LibriSpeech/train-clean-100"],
    "stored features": ["formats/kaldi_dir/an4_kaldi"],
    "a manifest without its audio": ["formats/nemo/nemo_tests/an4_train.json"],
}

#: Each is the files of a corpus, and their lines.
WRITTEN = {
    "one item": {"one.tsv": ["input_len\ttarget_len", "300\t20"]},
    "equal lengths": {"equal.tsv": ["input_len\ttarget_len", *["100\t1"] * 60]},
    "an empty item": {
        "empty.tsv": ["input_len\ttarget_len", *(f"{30 * i}\t{2 * i}" for i in range(40))]
    },
    "text with no translation": {"alone.txt": ["one two three", "four five", "six"] * 9},
    "three pairs, one long": {
        "three.en": ["good morning", "thank you very much", "and so on " * 400],
        "three.zh": ["早上 好", "非常 感谢", " ".join(map(chr, range(0x4E00, 0x4F00)))],
    },
}


def write_untranscribed(folder):
    demo = wb.demo.speech("test")
    folder.mkdir()
    for i in range(24):
        soundfile.write(folder / f"{i}.wav", demo.audio(i), 16_000)
    (folder / "wav.scp").write_text("".join(f"{i} {folder / f'{i}.wav'}\n" for i in range(24)))
    return folder


def paths_of(name, request, folder):
    """The corpus and any translation. A real one skips the test if the real data is absent."""
    if name in REAL:
        return [request.getfixturevalue("shared") / path for path in REAL[name]]
    if name == "audio with no transcripts":
        return [write_untranscribed(folder / "clips")]
    if name == "cached features":
        wb.cache_features(wb.demo.speech("test").select(slice(40)), folder / "features")
        return [folder / "features"]
    for file, lines in WRITTEN[name].items():
        (folder / file).write_text("\n".join(lines) + "\n", "utf-8")
    return [folder / file for file in WRITTEN[name]]
