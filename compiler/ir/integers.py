"""Rounding whole numbers up, as extents, tile sizes and buckets need."""

GROWTH = 4  # the ratio between buckets, so that no size is over 2x from its bucket's typical one


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def bucket_of(size: int) -> tuple[int, int]:
    """The ends of the bucket that holds a size: 1, 2 to 4, 5 to 16, and so on."""
    high = 1
    while high < size:
        high *= GROWTH
    return high // GROWTH + 1, high
