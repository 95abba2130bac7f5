from .autoencoders import load_autoencoder as load_autoencoder
from .checkpoint import Map as Map
from .checkpoint import load_map as load_map
from .fitting import fit_map as fit_map
from .settings import Inputs as Inputs
from .settings import Training as Training
from .sweep import sweep_maps as sweep_maps
