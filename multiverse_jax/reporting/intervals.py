"""How far a share that was measured on some images may be from that of all such images."""


def interval(share: float, images: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays honest at 0% and for few images."""
    from scipy.stats import binomtest

    low, high = binomtest(round(share * images), images).proportion_ci(method="wilson")
    return float(low), float(high)


def interval_text(share: float, images: int) -> str:
    return "{:.1%} to {:.1%}".format(*interval(share, images))


def error_text(error: float, images: int) -> str:
    """
    >>> error_text(0.0, 12)
    '0.00% of 12 images (95% interval: 0.0% to 24.2%)'
    """
    return f"{error:.2%} of {images:,} images (95% interval: {interval_text(error, images)})"
