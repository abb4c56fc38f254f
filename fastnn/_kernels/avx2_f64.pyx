include "bindings/module.pxi"
