"""KFP's REST API, v2beta1 and v1beta1, behind one typed interface."""
