"""One gadget a file: thin stream adapters around the stages of `ksregnet_core`. A pipeline's XML gives their order."""
