"""Reading a text's words in order, and writing them one by one (Cho et al., 2014)."""

from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from reverie.core import Input
from reverie.nn.autoencoders import Autoencoder
from reverie.nn.convolutions import is_portable
from reverie.nn.layers import GRU, MLP, Linear, normed
from reverie.nn.naming import static, stored
from reverie.settings import Settings, TextSettings
from reverie.text import END

Words = Float[Array, "rows length"]
"""Their numbers, which pass through the scalers as floats."""
Memory = Float[Array, "rows memory"]

WORD_VECTORS = "word_vectors"
READER_SIZE, _WRITER_SIZE = 32, 64
# About that of GloVe's, so that words from a file and others weigh alike.
_FIRST_STD = 0.5


class Reader(eqx.Module):
    """A GRU over the words' vectors."""

    vectors: Float[Array, "vocabulary size"] = stored(WORD_VECTORS)
    gru: GRU = stored("gru")
    is_frozen: bool = static()

    def __init__(self, rng: np.random.Generator, sizes: TextSettings) -> None:
        shape = sizes.vocabulary_size, sizes.word_size
        self.vectors = jax.device_put(rng.normal(0, _FIRST_STD, shape).astype(np.float32))
        self.gru, self.is_frozen = GRU(rng, sizes.word_size, READER_SIZE), sizes.freeze_words

    def __call__(self, words: Words) -> Memory:
        def read(memory: Memory, word: Int[Array, " rows"]) -> Memory:
            return jnp.where((word != END)[:, None], self.gru(memory, self.vectors_of(word)), memory)

        numbers = words.T.astype(int)
        return normed(_along_words(read, jnp.zeros((len(words), READER_SIZE)), numbers, numbers != END))

    def vectors_of(self, numbers: Int[Array, " rows"]) -> Float[Array, "rows size"]:
        vectors = jax.lax.stop_gradient(self.vectors) if self.is_frozen else self.vectors
        if is_portable():
            return (numbers[:, None] == np.arange(len(vectors), dtype=np.int32)).astype(float) @ vectors
        return vectors[numbers]


class Readers(eqx.Module):
    """For agents without a model, whose observation is one vector that ends in the words of each text."""

    readers: dict[str, Reader] = stored("readers")
    texts: tuple[Input, ...] = static()

    def __init__(self, rng: np.random.Generator, texts: Sequence[Input], sizes: TextSettings) -> None:
        self.readers, self.texts = {each.name: Reader(rng, sizes) for each in texts}, tuple(texts)

    def size_after(self, size: int) -> int:
        return size + sum(READER_SIZE - each.shape[0] for each in self.texts)

    def __call__(self, observations: Float[Array, "*batch observations"]) -> Float[Array, "*batch read"]:
        if not self.texts:
            return observations
        starts = -np.cumsum([each.shape[0] for each in reversed(self.texts)])[::-1]
        rest, *texts = jnp.split(observations.reshape(-1, observations.shape[-1]), observations.shape[-1] + starts, -1)
        read = [self.readers[each.name](words) for each, words in zip(self.texts, texts, strict=True)]
        return jnp.concatenate([rest, *read], axis=-1).reshape(*observations.shape[:-1], -1)


class Writer(eqx.Module):
    """A GRU that gives each word from the features and the words before it."""

    context: MLP = stored("context")
    gru: GRU = stored("gru")
    logits: Linear = stored("logits")

    def __init__(self, rng: np.random.Generator, features: int, settings: Settings) -> None:
        sizes = settings.text
        self.context = MLP(rng, [features, settings.model.hidden_size, _WRITER_SIZE], "normed_silu")
        self.gru = GRU(rng, _WRITER_SIZE + sizes.word_size, _WRITER_SIZE)
        self.logits = Linear(rng, _WRITER_SIZE, sizes.vocabulary_size)

    def __call__(
        self, memory: Memory, context: Memory, last: Float[Array, "rows size"]
    ) -> tuple[Memory, Float[Array, "rows vocabulary"]]:
        memory = self.gru(memory, jnp.concatenate([context, last], axis=-1))
        return memory, self.logits(normed(memory))


@final
class TextAutoencoder(Autoencoder):
    reader: Reader = stored("encoder")
    writer: Writer = stored("decoder")
    length: int = static()
    embedding_size: int = static()

    def __init__(self, rng: np.random.Generator, length: int, features: int, settings: Settings) -> None:
        self.reader, self.writer = Reader(rng, settings.text), Writer(rng, features, settings)
        self.length, self.embedding_size = length, READER_SIZE

    def encode(self, observations: Words) -> Memory:
        return self.reader(observations)

    def decode(self, features: Float[Array, "rows features"]) -> Words:
        """The likeliest word at each place, given those before it."""
        context = self.writer.context(features)

        def goes_on(carry: tuple[Array, Memory, Array]) -> Bool[Array, ""]:
            place, _, words = carry
            return (place == 0) | ((place < self.length) & jnp.any(words[:, place] != END))

        def write(carry: tuple[Array, Memory, Array]) -> tuple[Array, Memory, Array]:
            place, memory, words = carry
            memory, logits = self.writer(memory, context, self.reader.vectors_of(words[:, place]))
            word = jnp.where((place > 0) & (words[:, place] == END), END, logits.argmax(axis=-1))
            return place + 1, memory, words.at[:, place + 1].set(word)

        # END also stands before the first word.
        first = jnp.int32(0), jnp.zeros_like(context), jnp.full((len(features), 1 + self.length), END, jnp.int32)
        return jax.lax.while_loop(goes_on, write, first)[2][:, 1:].astype(float)

    def loss(self, features: Float[Array, "rows features"], words: Words) -> Float[Array, " rows"]:
        """-log p(words | features), with the true words before each (teacher forcing)."""
        context, numbers = self.writer.context(features), words.T.astype(int)
        before = jnp.concatenate([jnp.full_like(numbers[:1], END), numbers[:-1]])
        counts = (before != END).at[0].set(True)

        def add(carry: tuple[Memory, Array], place: tuple[Array, Array, Array]) -> tuple[Memory, Array]:
            (memory, total), (last, word, counts) = carry, place
            memory, logits = self.writer(memory, context, self.reader.vectors_of(last))
            chosen = jnp.take_along_axis(logits, word[:, None], axis=-1)[:, 0]
            return memory, total + counts * (jax.nn.logsumexp(logits, axis=-1) - chosen)

        first = jnp.zeros_like(context), jnp.zeros(len(features))
        return jnp.asarray(_along_words(add, first, (before, numbers, counts), counts)[1])


def _along_words(step: Callable[[Any, Any], Any], carry: Any, places: Any, counts: Bool[Array, "length rows"]) -> Any:
    """Most texts are far shorter than the limit, so places where no row counts are skipped."""
    if is_portable():
        for place in jnp.unstack(places):
            carry = step(carry, place)
        return carry

    # Without the checkpoint, a skipped place would still fill all that the gradient keeps of a step.
    @jax.checkpoint
    def unless_past_the_end(carry: Any, place: tuple[Any, Bool[Array, ""]]) -> tuple[Any, None]:
        return jax.lax.cond(place[1], step, lambda carry, _: carry, carry, place[0]), None

    return jax.lax.scan(unless_past_the_end, carry, (places, counts.any(axis=1)))[0]
