"""Ridge regression, for maps and forecasts alike: from a Gram matrix, or by conjugate gradients.

For centred inputs X `[rows, width]`, targets Y and a penalty λ, the weights W solve
(XᵀX + λI)W = XᵀY.
"""

RELATIVE_PENALTIES = [10 ** (exponent / 2) for exponent in range(6, -9, -1)]
"""The penalties that are tried, from strong to weak, in units of the inputs' total variance."""
