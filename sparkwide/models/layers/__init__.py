"""Defines the layers, which are functions of a `Scope`, tensors and settings. Shapes are written [rows, width]."""
