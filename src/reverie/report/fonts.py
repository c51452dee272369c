"""Fonts for the letters that Matplotlib's own lacks."""

import contextlib

from matplotlib import font_manager


def fonts_for(text: str) -> list[str]:
    """Matplotlib lists the machine's fonts only once, so they are looked up anew."""
    usual = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    missing, families = set(map(ord, filter(str.isprintable, text))) - usual.get_charmap().keys(), []
    files = sorted(font_manager.findSystemFonts(), key=lambda file: ("Regular" not in file, file)) if missing else []
    for file in files:
        # A font of coloured bitmaps cannot be drawn at any size.
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):
            if missing and (found := missing & (font := font_manager.get_font(file)).get_charmap().keys()):
                font_manager.fontManager.addfont(file)
                families.append(font.family_name)
                missing -= found
    return families
