"""Tells from a Mersenne Twister's state whether someone seeded it.

Python's generators, and NumPy's older ones, keep no record of their seed. But seeding fills the
624 words of state by a formula that can be recognised, and the step that renews those words after
every 624 draws, the twist, can be undone. So we go back some twists, and look for the formula.
"""

from functools import lru_cache

Words = tuple[int, ...]

_COUNT, _LAG, _MATRIX = 624, 397, 0x9908B0DF
_TOP_BIT, _ALL_BITS = 2**31, 2**32 - 1
_LONGEST_SEED = 48  # in words. The system's entropy fills all 624
_MOST_TWISTS = 64  # about 15 ms


@lru_cache(16)
def was_seeded(words: Words, twists: int = _MOST_TWISTS) -> bool | None:
    """None if it has been drawn from and no seed is found: it had none, or has gone too far."""
    if words[0] == _TOP_BIT:  # as seeding by an array of words leaves it
        return _follows_from_a_short_array(words)
    for _ in range(twists):
        if _follows_from_a_number(words) or _follows_from_a_short_array(words):
            return True
        words = _untwist(words)
    return _follows_from_a_number(words) or None


def _scrambled(word: int, factor: int) -> int:
    return (word ^ (word >> 30)) * factor & _ALL_BITS


def _next_word(word: int, position: int) -> int:
    return (_scrambled(word, 1812433253) + position) & _ALL_BITS


def _follows_from_a_number(words: Words) -> bool:
    """As the reference implementation's `init_genrand` fills it."""
    return words[3] == _next_word(words[2], 3)


@lru_cache(1)
def _words_before_the_array() -> list[int]:
    words = [19650218]
    for position in range(1, _COUNT):
        words.append(_next_word(words[-1], position))
    return words


def _follows_from_a_short_array(words: Words) -> bool:
    """Undo the two passes of `init_by_array`. What is left is the seed's words, over and over."""
    start = _words_before_the_array()
    positions = range(3, _LONGEST_SEED + 5)
    mixed = {
        n: (words[n] + n) & _ALL_BITS ^ _scrambled(words[n - 1], 1566083941) for n in positions
    }
    added = [
        (mixed[n] - (start[n] ^ _scrambled(mixed[n - 1], 1664525))) & _ALL_BITS
        for n in positions[1:]
    ]
    return added[0] in added[1:]


def _untwist(twisted: Words) -> Words:
    """Each new word was made of one old word's top bit and the next one's other bits."""
    words = list(twisted)

    def made_of(position: int) -> int:
        word = words[position] ^ words[(position + _LAG) % _COUNT]
        return (word ^ _MATRIX) << 1 | 1 if word & _TOP_BIT else word << 1

    upper = made_of(_COUNT - 1)
    for position in reversed(range(_COUNT)):
        lower = made_of(position - 1)
        words[position] = upper & _TOP_BIT | lower & (_TOP_BIT - 1)
        upper = lower
    return tuple(words)
