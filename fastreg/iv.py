"""."""


class IVRegression: ...
