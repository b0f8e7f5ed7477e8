"""The settings of beam search and sampling."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from types import NoneType
from typing import Any, Literal

from nmt.config.ranges import require_range
from nmt.errors import ConfigError, suggestion

InferencePrecision = Literal["auto", "bf16", "fp16", "fp32", "int8"]

FAST_BEAM_THRESHOLD = 2.0
_MBR_EPSILON = 0.02  # as Freitag et al. (2023) advise
_NO_SAMPLING: dict[str, Any] = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "epsilon": 0.0}


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """How outputs are chosen. Lengths are in subwords, the start token and `</s>` included, as in transformers."""

    beam: int = 4  # 1 is greedy search
    max_length: int = 128
    min_length: int = 0
    max_length_ratio: float | None = None  # times each input's own length, within max_length
    min_length_ratio: float | None = None
    length_penalty: float = 1.0  # a finished output scores its log-probability / length^penalty
    repetition_penalty: float = 1.0  # above 1, tokens already written become less likely
    no_repeat_ngram: int = 0  # no sequence of this many subwords is written twice
    no_source_ngram: int = 0  # no sequence of this many subwords is copied from the input
    # True stops at `beam` finished outputs, even if the best is unfinished; false and never wait while one may win.
    early_stopping: bool | str = False
    n_best: int = 1  # outputs per input
    diverse: bool = False  # the n_best differ clearly: each is searched for anew, avoiding the wording of the others
    beam_threshold: float = 0.0  # a beam whose log-probability is this far behind the best is dropped; 0 keeps all
    mbr: int = 0  # draw this many samples, and take the outputs that agree best with them, by chrF
    sample: bool = False  # draw outputs at random instead of searching
    temperature: float = 1.0  # this and the next four are for sampling
    top_k: int = 0  # draw from this many likeliest subwords; 0 is all
    top_p: float = 1.0  # draw from the likeliest subwords that make up this probability
    epsilon: float = 0.0  # draw no subword that is less likely than this
    seed: int = 1
    force_bos: bool = True  # where the layout has a second fixed token, write it rather than predict it
    force_eos: bool = False  # write `</s>` in the last place that the limit allows
    renormalize: bool = False  # give the probability of banned tokens to the others
    retry_loops: bool = False  # decode an output that loops again, with repeats banned

    def __post_init__(self) -> None:
        require_range(self, "", "beam n_best", 1, most=256)
        require_range(self, "", "max_length", 2)
        require_range(self, "", "min_length min_length_ratio no_repeat_ngram no_source_ngram top_k beam_threshold", 0)
        require_range(self, "", "mbr", 0, most=256)
        require_range(self, "", "epsilon", 0, most=1)
        require_range(self, "", "max_length_ratio repetition_penalty temperature", 1e-6)
        require_range(self, "", "length_penalty", -10, most=10)
        require_range(self, "", "top_p", 1e-6, most=1)
        require_range(self, "", "seed", 0, 2**63)
        if self.early_stopping not in (True, False, "never"):
            raise ConfigError(f"early_stopping must be true, false or never, got {self.early_stopping}.")
        if not self.sample and any(getattr(self, name) != value for name, value in _NO_SAMPLING.items()):
            raise ConfigError(
                "temperature, top_k, top_p and epsilon shape sampling. Add --sample (in Python, sample=True)."
            )
        if self.mbr and not self.sample:
            raise ConfigError("mbr chooses among samples, so sample cannot be false.")
        if self.mbr and self.n_best > self.mbr and not self.diverse:
            raise ConfigError(f"{self.n_best} best outputs need at least as many samples, but mbr is {self.mbr}.")
        if self.n_best > self.beam and not (self.sample or self.diverse):
            raise ConfigError(f"{self.n_best} best outputs need a beam of at least {self.n_best}, not {self.beam}.")

    @property
    def rows(self) -> int:
        """Sequences decoded side by side for each input: its beams, or its samples."""
        return self.n_best if self.sample else self.beam

    def without_sampling(self) -> "SearchConfig":
        """Plain beam search, with all its beams."""
        return replace(self, **_NO_SAMPLING, sample=False, mbr=0, n_best=1, beam_threshold=0.0)

    def pruned(self) -> "SearchConfig":
        """For `--fast`. An n-best list needs the beams that have fallen behind."""
        return replace(self, beam_threshold=FAST_BEAM_THRESHOLD) if self.n_best == 1 or self.diverse else self

    def with_options(self, options: Mapping[str, Any]) -> "SearchConfig":
        """Options that are None change nothing."""
        for name, value in options.items():
            if name not in vars(self):
                raise ConfigError(f"There is no search option {name}.{suggestion(name, vars(self))}")
            whole = type(getattr(SearchConfig, name)) is int  # by the default: a length_penalty of 1 is still a float
            if name != "early_stopping" and not isinstance(value, (Integral if whole else Real) | NoneType):
                raise ConfigError(f"{name} must be a {'whole ' * whole}number, got {value!r}.")
        given = {name: value for name, value in options.items() if value is not None}
        if given.get("mbr"):
            given = {"sample": True} | ({} if given.keys() & _NO_SAMPLING else {"epsilon": _MBR_EPSILON}) | given
        if given.get("diverse") and given.get("n_best", self.n_best) == 1:
            raise ConfigError("Say how many diverse outputs each input should get, with --n-best (in Python, n_best=).")
        if given.get("sample") and given.get("beam", 1) > 1 and not given.get("mbr"):
            raise ConfigError("Sampling uses no beam. For several samples of each input, set n_best (--n-best).")
        implied: dict[str, Any] = {} if given.get("diverse") else {"beam": max(self.beam, given.get("n_best", 1))}
        if self.sample and not given.get("sample", "beam" not in given):  # searching, though the model would sample
            implied |= {"sample": False, "n_best": 1} | _NO_SAMPLING
        if "beam" in given:  # a stored n_best may not fit it
            implied["n_best"] = 1
        if "no_repeat_ngram" in given:
            implied["retry_loops"] = False
        return replace(self, **implied | given)
