//! Pictures that a model can be shown.
