"""A text that must stay text in a page and in a figure."""

HOSTILE = (
    "</script></td><script>document.title='run'</script><!--<script>"
    "<img src=x onerror=\"document.title='run'\"> $x^$ `"
)
