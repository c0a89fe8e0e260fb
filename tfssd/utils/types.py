"""Array type aliases."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Tensor = Any  # a tensor of whichever Keras backend is in use
