"""Blobs, trees and the catalog database."""
