"""The product models of Zhao (2014), PIMF and c-PIMF, and the factor models that the thesis compares them with."""
