"""Causal language models, such as GPT-2 and Llama."""

from workbench.loading.collate import Collator
from workbench.models.pretrained.collators import CausalCollator
from workbench.models.pretrained.task import Pretrained
from workbench.models.pretrained.tokens import SideTokenizer


class Causal(Pretrained):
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
