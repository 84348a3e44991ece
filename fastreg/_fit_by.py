"""."""


def fit_by() -> None: ...
