"""The task of each family of pretrained models, except Whisper's."""

import dataclasses
import unicodedata
from collections.abc import Iterator

import numpy as np

from workbench.config import schema
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import Finding
from workbench.corpus.labels import too_short_for_ctc
from workbench.errors import WorkbenchError, require_choice, warn
from workbench.features.fbank import HOP, WINDOW
from workbench.loading.collate import Batch, Collator, Shape
from workbench.loading.rows import Example, Row
from workbench.models.pretrained.collators import CausalCollator, SampleCollator, WindowCollator
from workbench.models.pretrained.hub import option
from workbench.models.pretrained.task import Options, Pretrained
from workbench.models.pretrained.tokens import SideTokenizer
from workbench.models.scores import Normalization


class CTC(Pretrained):
    """On waveforms, such as wav2vec2."""

    title, module = "a CTC model", "modules:CTCModule"

    def _tokenizers(self) -> tuple[SideTokenizer, SideTokenizer]:
        source, target = super()._tokenizers()
        blank = self.parts.config.pad_token_id
        if blank != target.blank:
            raise WorkbenchError(
                f"the blank of {self.name} is its pad_token_id, {blank}, but its tokenizer's is "
                f"{target.blank}; pass the tokenizer that spells for this model"
            )
        target.head, target.tail = [], []
        return source, target

    def _make_collator(self) -> Collator:
        collator = super()._make_collator()
        if not isinstance(collator, SampleCollator):
            raise WorkbenchError(
                f"{self.name} reads filterbanks; of CTC models, those on waveforms are supported"
            )
        return collator

    def misfits(self, corpus: Corpus) -> Iterator[Finding]:
        import torch

        fewest_samples = torch.tensor((corpus.input_lengths - 1) * HOP + WINDOW)
        left = self.parts.skeleton()._get_feat_extract_output_lengths(fewest_samples)
        return too_short_for_ctc(corpus, left.numpy().clip(0))

    def normalization(self) -> Normalization:
        if self.config.decoding.text_normalization != "usual":
            return super().normalization()
        known = frozenset(self.target.tokens)
        return Normalization(
            "the vocabulary's case, without the punctuation that it lacks",
            lambda text: self.target.normalize(
                "".join(c if c in known or unicodedata.category(c)[0] != "P" else " " for c in text)
            ),
        )


class EncoderDecoder(Pretrained):
    module = "modules:EncoderDecoderModule"

    def _tokenizers(self) -> tuple[SideTokenizer, SideTokenizer]:
        source, target = super()._tokenizers()
        target.end_with_eos()
        # The model puts this token before its labels by itself.
        if target.head[:1] == [getattr(self.parts.config, "decoder_start_token_id", None)]:
            del target.head[0]
        return source, target


class SpeechToText(EncoderDecoder):
    """Where it has a fixed window, the transcripts of a row become one text."""

    title = "a speech encoder-decoder"

    def _make_collator(self) -> Collator:
        collator = super()._make_collator()
        if not isinstance(collator, WindowCollator):
            return collator
        joint = len(self.target.bare(" ")) - self.target.added
        return dataclasses.replace(collator, joint=joint, most_tokens=self.positions(True))

    def render(self, row: Row) -> Example:
        if len(row.items) == 1 or not len(row.corpus.labels(row.items[0].item)):
            return super().render(row)
        labels = [row.corpus.labels(one.item) for one in row.items]
        return Example(row.inputs, np.array(self.target.joined(labels, " ")))


class TextToText(EncoderDecoder):
    """Such as T5 and NLLB."""

    title = "a text encoder-decoder"

    def _apply(self, keys: schema.Model) -> Options:
        config, tokenizer = self.parts.config, self.parts.tokenizer
        listed = getattr(config, "task_specific_params", None) or {}
        prefixes = {task: one["prefix"] for task, one in listed.items() if one.get("prefix")}
        options: Options = {}
        prefix = getattr(config, "prefix", None)
        if keys.task and prefixes:
            require_choice("task", keys.task, prefixes)
            prefix, options["task"] = prefixes[keys.task], keys.task
        config.prefix = options["prefix"] = prefix if keys.prefix is None else keys.prefix
        if prefixes and config.prefix is None:
            usual = max(prefixes.values(), key=lambda text: "translate" in text)
            problem = f"{self.name} is told its task by a prefix, and has none; "
            warn(problem, option("prefix", usual))
        if hasattr(tokenizer, "src_lang"):
            options |= self._set_languages(keys)
        return options

    def _set_languages(self, keys: schema.Model) -> Options:
        """For the models that name both by a token, as NLLB, mBART and M2M100 do."""
        tokenizer = self.parts.tokenizer
        known = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.extra_special_tokens
        source = keys.source_language or tokenizer.src_lang
        target = keys.language or tokenizer.tgt_lang
        if not target:
            raise WorkbenchError(
                f"{self.name} needs the language to translate into, and source_language unless "
                f"that is {source}; ",
                option("language", str(list(known)[-1])),
            )
        for name, code in (("source_language", source), ("language", target)):
            require_choice(name, code, map(str, known))
        tokenizer.src_lang, tokenizer.tgt_lang = source, target
        tokenizer.init_kwargs |= {"src_lang": source, "tgt_lang": target}
        return {"source_language": source, "language": target}

    def _tokenizers(self) -> tuple[SideTokenizer, SideTokenizer]:
        source, target = super()._tokenizers()
        if "language" in self.options and target.head:
            self.parts.generation.forced_bos_token_id = target.head[0]
        elif "language" in self.options:  # mBART-25's code ends its labels and starts its decoder
            self.parts.generation.decoder_start_token_id = target.tail[-1]
        return source, target


class Causal(Pretrained):
    """Such as GPT-2 and Llama."""

    title, module = "a causal language model", "modules:CausalModule"
    has_targets = False

    def _tokenizers(self) -> tuple[SideTokenizer, SideTokenizer]:
        source, _ = super()._tokenizers()
        source.end_with_eos()
        return source, source

    def _make_collator(self) -> Collator:
        return CausalCollator(self._pad)

    def packing_obstacle(self) -> str | None:
        from workbench.models.pretrained.packing import obstacle

        return obstacle(self.parts.skeleton())

    def example(self, shape: Shape, packed: bool = False) -> Batch:
        """With at least one token to predict."""
        rows, tokens, _ = shape
        return super().example((rows, max(2, tokens), 0), packed)
