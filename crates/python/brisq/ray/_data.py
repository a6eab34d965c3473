"""Steps for Ray Data. Each keeps every row once; a row that can't be answered gets its reason in a column."""

from typing import TYPE_CHECKING, Any, Unpack

from .._errors import InvalidError
from .._model import Model
from .._options import EmbedOptions, LoadOptions, ReplyOptions, StrPath
from .._reply import Stream
from ._resources import within

if TYPE_CHECKING:
    from pyarrow import Table
    from ray.data import Dataset

BATCH_ROWS = 64


def generate(
    dataset: "Dataset",
    model: StrPath,
    *,
    column: str = "prompt",
    output: str = "reply",
    raw: bool = False,
    replicas: int = 1,
    cpus: int = 1,
    gpus: float = 0,
    load: LoadOptions | None = None,
    **options: Unpack[ReplyOptions],
) -> "Dataset":
    """Answers the questions or conversations in `column`, or with `raw` continues its texts.

    It adds the columns `OUTPUT`, `OUTPUT_finish` and `OUTPUT_error`. Each of the `replicas` loads `model` itself, with
    the options in `load`, on `cpus` cores and `gpus` GPUs.
    """
    arguments = (model, within(cpus, gpus, load or {}), column, output, raw, options)
    return _map(dataset, Generate, arguments, replicas, cpus, gpus)


def embed(
    dataset: "Dataset",
    model: StrPath,
    *,
    column: str = "text",
    output: str = "embedding",
    replicas: int = 1,
    cpus: int = 1,
    gpus: float = 0,
    load: LoadOptions | None = None,
    **options: Unpack[EmbedOptions],
) -> "Dataset":
    """Embeds the texts in `column`. It adds the columns `OUTPUT` and `OUTPUT_error`, and is otherwise as `generate`."""
    loading = within(cpus, gpus, load or {})
    loading["embeddings"] = True
    return _map(dataset, Embed, (model, loading, column, output, options), replicas, cpus, gpus)


def _map(
    dataset: "Dataset", step: type, arguments: tuple[Any, ...], replicas: int, cpus: int, gpus: float
) -> "Dataset":
    from ray.data import ActorPoolStrategy

    return dataset.map_batches(
        step,
        fn_constructor_args=arguments,
        batch_size=BATCH_ROWS,
        batch_format="pyarrow",
        compute=ActorPoolStrategy(size=replicas),
        num_cpus=cpus,
        num_gpus=gpus,
    )


def _values(batch: "Table", column: str) -> list[Any]:
    if column not in batch.column_names:
        raise InvalidError(f"there is no column {column!r}; set `column` to one of {batch.column_names}")
    return batch[column].to_pylist()


def _with(batch: "Table", column: str, values: list[Any], *, of_vectors: bool = False) -> "Table":
    """The type is stated, or a batch in which all values are missing would get another."""
    import pyarrow as pa

    array = pa.array(values, pa.list_(pa.float32()) if of_vectors else pa.string())
    return batch.select([name for name in batch.column_names if name != column]).append_column(column, array)


class Generate:
    def __init__(
        self, model: StrPath, loading: LoadOptions, column: str, output: str, raw: bool, options: ReplyOptions
    ) -> None:
        self._model = Model(model, **loading)
        self._column, self._output, self._raw, self._options = column, output, raw, options
        # A fault in the options is the job's, and not that of each row.
        self._start("Hello").cancel()

    def __call__(self, batch: "Table") -> "Table":
        started = [self._try(prompt) for prompt in _values(batch, self._column)]
        replies = [stream.reply() if isinstance(stream, Stream) else None for stream in started]
        batch = _with(batch, self._output, [reply and reply.text for reply in replies])
        batch = _with(batch, f"{self._output}_finish", [reply and reply.finish for reply in replies])
        return _with(batch, f"{self._output}_error", [error if isinstance(error, str) else None for error in started])

    def _start(self, prompt: Any) -> Stream:
        return (self._model.complete if self._raw else self._model.chat)(prompt, stream=True, **self._options)

    def _try(self, prompt: Any) -> Stream | str:
        try:
            return self._start(prompt)
        except InvalidError as error:
            return str(error)


class Embed:
    def __init__(self, model: StrPath, loading: LoadOptions, column: str, output: str, options: EmbedOptions) -> None:
        self._model = Model(model, **loading)
        self._column, self._output, self._options = column, output, options
        # A fault in the options is the job's, and not that of each row.
        self._model.embed("Hello", **options)

    def __call__(self, batch: "Table") -> "Table":
        results = self._embed(_values(batch, self._column))
        vectors = [None if isinstance(result, str) else result for result in results]
        batch = _with(batch, self._output, vectors, of_vectors=True)
        return _with(batch, f"{self._output}_error", [error if isinstance(error, str) else None for error in results])

    def _embed(self, texts: list[Any]) -> list[Any]:
        """For each text its vector, or why it has none. A batch with a bad text is halved until that is alone."""
        try:
            return list(self._model.embed(texts, **self._options))
        except (InvalidError, TypeError) as error:
            half = len(texts) // 2
            return self._embed(texts[:half]) + self._embed(texts[half:]) if half else [str(error)]
