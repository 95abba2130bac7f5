from .autoencoders import load_autoencoder as load_autoencoder
from .fit.sweep import sweep_maps as sweep_maps
from .map.checkpoint import Map as Map
from .map.checkpoint import load_map as load_map
from .stages import Inputs as Inputs
from .stages import Training as Training
from .stages import fit_map as fit_map
