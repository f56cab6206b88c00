import base64
import re
from pathlib import Path

import matplotlib
import pytest

import multiverse_jax as mv
from multiverse_jax.reporting import figures, lettering
from multiverse_jax.reporting.page import Link, Picture, Section, Table, write_page


def picture(name="line", label="x"):
    figure, axes = figures.new_figure(lettering.literal(label), "y", size=(2, 1.5))
    axes.plot([1, 2], [3, 4], **figures.series(0))
    return Picture(name, figure, "A <line>.")


def test_a_picture_is_in_the_page_and_beside_it_as_png_and_pdf(tmp_path):
    page = write_page(tmp_path, "Title", [Section("One", pictures=[picture()])])
    (embedded,) = re.findall(r'src="data:image/png;base64,([^"]+)"', page.read_text("utf-8"))
    assert base64.b64decode(embedded) == (tmp_path / "figures/line.png").read_bytes()
    assert (tmp_path / "figures/line.pdf").read_bytes().startswith(b"%PDF")
    assert len(list(tmp_path.rglob("*.*"))) == 3


def test_all_text_is_escaped_and_links_are_quoted(tmp_path):
    table = Table(["<b>"], [["<b>"], [Link("<b>", Path('a b/"#.html'))]])
    page = write_page(tmp_path, "<b>", [Section("<b>", "<b>", [table])]).read_text("utf-8")
    assert "<b>" not in page
    assert page.count("&lt;b&gt;") == 8
    assert 'href="a%20b/%22%23.html"' in page


def test_two_pictures_of_one_name_are_refused(tmp_path):
    with pytest.raises(ValueError, match="share a name"):
        write_page(tmp_path, "", [Section("", pictures=[picture(), picture()])])


def test_a_folder_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "figures").touch()
    with pytest.raises(mv.UserError, match="Cannot create"):
        write_page(tmp_path, "", [Section("", pictures=[picture()])])


def test_a_figure_always_gives_the_same_files():
    assert figures.render(picture().figure) == figures.render(picture().figure)


def test_the_users_settings_are_left_alone_and_never_send_text_to_latex():
    with matplotlib.rc_context({"text.usetex": True}):
        before = dict(matplotlib.rcParams.copy().items())
        assert figures.render(picture(label="a_b & }").figure)["png"]
        assert dict(matplotlib.rcParams.copy().items()) == before


@pytest.mark.parametrize("text", ["$x$", r"$\bad{$", r"\$x\$", "$"])
def test_dollars_are_drawn_as_matplotlib_draws_them_with_mathematics_turned_off(text):
    def pixels(text, **options):
        figure = figures.blank_figure((1, 0.3))
        figure.text(0, 0.3, text, **options)
        figure.canvas.draw()
        return bytes(figure.canvas.buffer_rgba())

    assert pixels(lettering.literal(text)) == pixels(text, parse_math=False)


@pytest.mark.parametrize("text", ["W" * 50, "i" * 50, "Щука " * 10])
def test_long_text_is_cut_to_its_drawn_width(text):
    figure = figures.blank_figure((3, 1))
    cut, digits = (figure.text(0, 0, t) for t in (lettering.literal(text, 12), "0" * 12))
    assert 0.8 < cut.get_window_extent().width / digits.get_window_extent().width < 1.1


@pytest.mark.filterwarnings("error")
def test_a_character_comes_from_another_font_if_the_main_one_lacks_it():
    # Of matplotlib's own fonts, the monospaced one has the first, and none has the second.
    text = lettering.literal("⌒\U0010fffd")
    assert text == "⌒?"
    assert len(lettering.families_for(text)) == 2
    assert figures.render(picture(label=text).figure)["png"]
