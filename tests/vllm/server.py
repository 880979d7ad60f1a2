"""One of vLLM's layers, driven through vLLM's own metadata builder as its scheduler would."""

import itertools
from dataclasses import dataclass, field

import torch
from vllm.config import SpeculativeConfig, set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader import get_model
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.kv_cache_interface import MambaSpec

from models import first_layer

SLOTS = 32
DRAFTS = 3


@dataclass(eq=False)
class Request:
    blocks: list[int]
    inputs: list[torch.Tensor] = field(default_factory=list)  # a row for each token that counts
    accepted: int = 1  # of the last step's tokens, if those were drafts

    def accept(self, count, tried):
        del self.inputs[len(self.inputs) - tried + count :]
        self.accepted = count


@dataclass
class Part:
    """A request's tokens in a step."""

    request: Request
    length: int
    drafts: bool = False


def engine_config(folder, drafts=0, **options):
    defaults = {"dtype": "float32", "enable_prefix_caching": False, "enforce_eager": True}
    arguments = EngineArgs(
        str(folder), skip_tokenizer_init=True, max_model_len=512, **defaults | options
    )
    config = arguments.create_engine_config()
    config.compilation_config.max_cudagraph_capture_size = 64
    if drafts:  # afterwards, since this platform's runner would refuse it
        config.speculative_config = SpeculativeConfig(
            method="ngram",  # the layers do not see where drafts come from
            num_speculative_tokens=drafts,
            target_model_config=config.model_config,
            target_parallel_config=config.parallel_config,
        )
    return config


class Server:
    def __init__(self, config):
        self.config, self.drafts = config, config.num_speculative_tokens
        self.dtype = config.model_config.dtype
        with set_current_vllm_config(config):
            self.layer = first_layer(get_model(vllm_config=config))
            spec = MambaSpec(
                shapes=self.layer.get_state_shape(),
                dtypes=self.layer.get_state_dtype(),
                block_size=512,
            )
            builder = self.layer.get_attn_backend().get_builder_cls()
            self.builder = builder(spec, [self.layer.prefix], config, torch.device("cpu"))
        # NaN in every type: a recycled slot may hold anything.
        self.pages = torch.full((SLOTS, 1, 1, spec.page_size_bytes + 64), -1, dtype=torch.int8)
        self.layer.bind_kv_cache(self.pages)
        self._free_blocks = iter((torch.randperm(SLOTS - 1) + 1).tolist())

    def new_request(self):
        return Request(list(itertools.islice(self._free_blocks, 1 + self.drafts)))

    def metadata(self, parts, padding=0):
        """`padding` is the number of empty sequences after the parts."""
        lengths = [part.length for part in parts] + [0] * padding
        before = [len(part.request.inputs) for part in parts] + [0] * padding
        blocks = [part.request.blocks for part in parts] + [[0] * (1 + self.drafts)] * padding
        accepted = [part.request.accepted for part in parts] + [1] * padding
        drafts = [part.length - 1 if part.drafts else -1 for part in parts] + [-1] * padding
        common = common_metadata(lengths, before, blocks)
        return self.builder.build(0, common, _indices(accepted), _indices(drafts))

    def forward(self, metadata, hidden):
        positions = [torch.arange(len(hidden))] if hasattr(self.layer, "o_proj") else []
        with torch.no_grad(), set_forward_context({self.layer.prefix: metadata}, self.config):
            return self.layer(hidden, *positions)

    def new_inputs(self, parts, rows):
        """Seeded rows for the parts, and NaN in the rest."""
        hidden = torch.full((rows, self.layer.hidden_size), torch.nan, dtype=self.dtype)
        count = sum(part.length for part in parts)
        hidden[:count] = torch.randn(count, self.layer.hidden_size)
        for part, tokens in zip(parts, split(parts, hidden), strict=True):
            part.request.inputs += list(tokens.clone())
        return hidden

    def step(self, parts, padding=0):
        """The layer's outputs, with `padding` more rows."""
        metadata = self.metadata(parts, padding)
        rows = sum(part.length for part in parts) + padding
        return self.forward(metadata, self.new_inputs(parts, rows))


def common_metadata(lengths, before, blocks):
    bounds = _indices([0, *itertools.accumulate(lengths)])
    totals = _indices(before) + _indices(lengths)
    return CommonAttentionMetadata(
        query_start_loc=bounds,
        query_start_loc_cpu=bounds,
        seq_lens=totals,
        seq_lens_cpu_upper_bound=totals,
        is_prefilling=_indices(before) == 0,
        num_reqs=len(lengths),
        num_actual_tokens=sum(lengths),
        max_query_len=max(lengths),
        max_seq_len=int(totals.max()),
        block_table_tensor=_indices(blocks),
        slot_mapping=torch.zeros(sum(lengths), dtype=torch.int64),
    )


def split(parts, rows):
    lengths = [part.length for part in parts]
    return rows[: sum(lengths)].split(lengths)


def _indices(values):
    return torch.tensor(values, dtype=torch.int32)
