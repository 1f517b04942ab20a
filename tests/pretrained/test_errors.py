"""A pretrained model's errors are counted as its scores were."""

import pytest
import toys
from pretrained import tiny

import workbench as wb


@pytest.mark.filterwarnings("ignore:.*unknown to its tokenizer")
def test_errors_are_those_of_the_normalised_texts():
    tones = toys.Tones(4)
    corpus = wb.Corpus.from_source(tones, texts=[f"{text.title()} !" for text in tones.texts])
    result = wb.evaluate(tiny.opened("wav2vec2")[0], corpus)
    table = result.errors()
    assert table["reference"].tolist() == [text.upper() for text in tones.texts]
    errors = table[["substitutions", "deletions", "insertions"]].to_numpy().sum()
    assert 100 * (errors / table["words"].sum()) == result.scores["wer"]
    assert result._repr_html_().count("<audio") == 4


def test_a_language_models_sentences_add_up_to_its_perplexity():
    result = wb.evaluate(*tiny.opened("gpt2"))
    whole = result.by(["all"] * len(result.ids))["perplexity"]["all"]
    assert whole == pytest.approx(result.scores["perplexity"], 1e-4)
