from . import demo as demo
from . import file as file
from . import folder as folder
from . import inputs as inputs
from . import options as options
from . import results as results
