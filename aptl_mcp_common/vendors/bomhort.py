"""What a config may name for BOMHort."""

from ..features.soc.bomhort import tools

__all__ = ["tools"]
