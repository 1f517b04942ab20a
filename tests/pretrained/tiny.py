"""Small random models of each family, with tokenizers that are made here."""

import json
import string
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import toys
import transformers as hf

import workbench as wb
from workbench.corpus.sources import TextSource

GERMAN = dict(zip(toys.WORDS, ["rot", "grün", "blau", "schwarz"], strict=True))
PREFIX = "into German: "
NO_DROPOUT = dict.fromkeys(("hidden_dropout", "attention_dropout", "activation_dropout"), 0.0)
TWO_PARTS = {
    f"{side}_{size}": value
    for side in ("encoder", "decoder")
    for size, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
} | {"d_model": 16, "dropout": 0.0}


def speech(items=12):
    tones = toys.Tones(items)
    return wb.Corpus.from_source(tones, texts=tones.texts)


def text(sentences=None, targets=None):
    sentences = toys.Tones(12).texts if sentences is None else sentences
    return wb.Corpus.from_source(TextSource(np.array(sentences, "T")), texts=targets, name="text")


def pairs(sentences=None):
    sentences = toys.Tones(12).texts if sentences is None else sentences
    return text(sentences, [" ".join(map(GERMAN.get, one.split())) for one in sentences])


def letters():
    tokens = ["<s>", "</s>", "<unk>", "|", *string.ascii_uppercase, "'", "<pad>"]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "vocab.json")).write_text(json.dumps(ids_of(tokens)))
        return hf.Wav2Vec2CTCTokenizer(str(path))


def ids_of(tokens):
    return {token: i for i, token in enumerate(tokens)}


def of_bytes():
    return {"vocab": ids_of(sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())), "merges": []}


def words(template="$A </s>"):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *GERMAN, *GERMAN.values(), *PREFIX.split()]
    own = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids_of(tokens), "<unk>"))
    own.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    own.post_processor = tokenizers.processors.TemplateProcessing(
        template, special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=own, **special)


def ctc(kind=hf.Wav2Vec2ForCTC, masked=False, **changes):
    tokenizer = letters()
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2}
    sizes |= NO_DROPOUT | {"final_dropout": 0.0, "layerdrop": 0.0, "mask_time_prob": 0.0}
    sizes |= {"feat_extract_norm": "layer" if masked else "group", "num_conv_pos_embeddings": 8}
    sizes |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    extractor = hf.Wav2Vec2FeatureExtractor(return_attention_mask=masked)
    return kind(kind.config_class(**sizes | changes)), hf.Wav2Vec2Processor(extractor, tokenizer)


def whisper(seconds=1, whole=False, languages=("en", "zh", "de"), **changes):
    """Its window is so many seconds. With `whole`, it has every kind of token, timestamps too."""
    marks = ["startoftranscript", *(languages or ["en"]), "translate", "transcribe"]
    marks += [*["startoflm", "startofprev", "nospeech"] * whole, "notimestamps"]
    tokenizer = hf.WhisperTokenizer(**of_bytes(), pad_token="<|endoftext|>")
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{mark}|>" for mark in marks]})
    tokenizer.set_prefix_tokens()
    id_of = {mark: 257 + place for place, mark in enumerate(marks)}
    ids = {"decoder_start_token_id": 257} | {f"{k}_token_id": 256 for k in ("pad", "bos", "eos")}
    sizes = {"vocab_size": len(tokenizer) + whole * (50 * seconds + 1), "num_mel_bins": 8}
    sizes |= {"max_source_positions": 50 * seconds, "max_target_positions": 32 * seconds}
    sizes |= {"begin_suppress_tokens": None} | changes
    model = hf.WhisperForConditionalGeneration(hf.WhisperConfig(**TWO_PARTS | ids | sizes))
    more = {"is_multilingual": bool(languages), "max_length": sizes["max_target_positions"]}
    if languages:
        more["lang_to_id"] = {f"<|{code}|>": id_of[code] for code in languages}
        more["task_to_id"] = {task: id_of[task] for task in ("translate", "transcribe")}
    if whole:
        unwritten = tokenizer('"([#', add_special_tokens=False).input_ids
        more["suppress_tokens"] = [*unwritten, id_of["transcribe"], id_of["nospeech"]]
        more |= {"begin_suppress_tokens": [220, 256], "max_initial_timestamp_index": 50}
    model.generation_config = hf.GenerationConfig(
        **ids, **more, no_timestamps_token_id=id_of["notimestamps"]
    )
    extractor = hf.WhisperFeatureExtractor(sizes["num_mel_bins"], chunk_length=seconds)
    return model, hf.WhisperProcessor(extractor, tokenizer)


def t5(**changes):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    sizes |= {"dropout_rate": 0.0, "vocab_size": 16, "decoder_start_token_id": 1}
    config = hf.T5Config(**sizes | {"pad_token_id": 1, "eos_token_id": 2} | changes)
    return hf.T5ForConditionalGeneration(config), words()


def bart():
    config = hf.BartConfig(**TWO_PARTS, vocab_size=14, max_position_embeddings=8)
    return hf.BartForConditionalGeneration(config), words("<s> $A </s>")


def nllb():
    vocabulary = ids_of(["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase, "ü"])
    codes = ["eng_Latn", "deu_Latn", "fra_Latn"]
    tokenizer = hf.NllbTokenizer(vocabulary, [], extra_special_tokens=codes)
    sizes = {"attention_dropout": 0.0, "encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
    config = hf.M2M100Config(**TWO_PARTS | sizes, vocab_size=len(tokenizer))
    return hf.M2M100ForConditionalGeneration(config), tokenizer


def mbart():
    """As mBART-25, whose language code follows the text."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase, "ü"]
    tokenizer = hf.MBartTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    config = hf.MBartConfig(**TWO_PARTS, vocab_size=len(tokenizer), init_std=1.0)
    return hf.MBartForConditionalGeneration(config), tokenizer


def marian():
    """Each side has a SentencePiece model of its own."""
    folder, tokens = Path(tempfile.mkdtemp()), ["</s>", "<unk>"]
    for name, side in (("source", toys.WORDS), ("target", GERMAN.values())):
        (pieces := wb.Tokenizer.train([" ".join(side)] * 9, 30)).save(folder / f"{name}.spm")
        tokens += [token for token in pieces.tokens if token not in tokens]
    (folder / "vocab.json").write_text(json.dumps(ids_of([*tokens, "<pad>"])))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    ids = dict.fromkeys(("pad_token_id", "decoder_start_token_id"), len(tokens))
    config = hf.MarianConfig(**TWO_PARTS | ids, vocab_size=len(tokens) + 1, eos_token_id=0)
    return hf.MarianMTModel(config), hf.MarianTokenizer(*files)


def speech_to_text():
    """It has no window, and reads filterbanks under a mask."""
    sizes = {"vocab_size": 14, "conv_channels": 16, "input_feat_per_channel": 8}
    model = hf.Speech2TextForConditionalGeneration(hf.Speech2TextConfig(**TWO_PARTS | sizes))
    extractor = hf.Speech2TextFeatureExtractor(8, num_mel_bins=8)
    return model, hf.Speech2TextProcessor(extractor, words())


def gpt2(**changes):
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 32, "vocab_size": 257}
    sizes |= {"bos_token_id": 256, "eos_token_id": 256}
    sizes |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    return hf.GPT2LMHeadModel(hf.GPT2Config(**sizes | changes)), hf.GPT2Tokenizer(**of_bytes())


def llama():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = hf.LlamaConfig(**sizes, num_attention_heads=2, vocab_size=14, bos_token_id=0)
    return hf.LlamaForCausalLM(config), words("<s> $A")


#: By name: what builds the model and its processor, its corpus, and its options.
MODELS = {
    "wav2vec2": (ctc, speech, {}),
    "hubert": (lambda: ctc(hf.HubertForCTC, masked=True), speech, {}),
    "wavlm": (lambda: ctc(hf.WavLMForCTC, masked=True, ctc_loss_reduction="mean"), speech, {}),
    "whisper": (whisper, speech, {"language": "german"}),
    "speech_to_text": (speech_to_text, speech, {}),
    "t5": (t5, pairs, {"prefix": PREFIX}),
    "bart": (bart, pairs, {}),
    "marian": (marian, pairs, {}),
    "nllb": (nllb, pairs, {"source_language": "eng_Latn", "language": "deu_Latn"}),
    "mbart": (mbart, pairs, {"source_language": "en_XX", "language": "de_DE"}),
    "gpt2": (gpt2, text, {}),
    "llama": (llama, text, {}),
}
ONE_OF_EACH = ("wav2vec2", "whisper", "t5", "gpt2")


def built(name, **changes):
    torch.manual_seed(0)
    return MODELS[name][0](**changes)


def opened(name, options=None, **changes):
    """The workbench's model and its corpus."""
    module, processor = built(name, **changes)
    _, corpus, usual = MODELS[name]
    return wb.pretrained(module, processor=processor, **usual | (options or {})), corpus()


def saved(name, folder, **changes):
    for part in built(name, **changes):
        part.save_pretrained(folder)
    return folder
