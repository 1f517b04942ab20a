// What is wider than the page, and the code and figures that a table cell breaks across lines.
() => {
  const article = document.querySelector("article");
  const shown = (text) => JSON.stringify(text.trim().replace(/\s+/g, " ").slice(0, 70));
  const longestLine = (text) => text.split("\n").reduce((a, b) => (b.length > a.length ? b : a));
  const found = [];

  for (const block of article.querySelectorAll("pre, table")) {
    let excess = block.getBoundingClientRect().right - article.getBoundingClientRect().right;
    for (let box = block; box !== article; box = box.parentElement) {
      if (getComputedStyle(box).overflowX !== "visible") {
        excess = Math.max(excess, box.scrollWidth - box.clientWidth);
      }
    }
    if (excess > 1) {
      const text = block.matches("pre") ? longestLine(block.innerText) : block.innerText;
      found.push(`${block.localName} is ${Math.round(excess)} px too wide: ${shown(text)}`);
    }
  }

  // A cell of figures starts with one, and has at most one short word, such as "MiB" or "to".
  const isFigure = (text) => /^[-+−]?\d\P{L}*\p{L}{0,3}\P{L}*$/u.test(text);
  const figures = [...article.querySelectorAll("td")].filter((td) => isFigure(td.innerText.trim()));
  for (const element of [...article.querySelectorAll(":is(td, th) code"), ...figures]) {
    const boxes = [];
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      const range = document.createRange();
      range.selectNode(texts.currentNode);
      boxes.push(...[...range.getClientRects()].filter((box) => box.width));
    }
    if (boxes.some((box) => box.top >= boxes[0].bottom - 2)) {
      found.push(`broken across lines in a table: ${shown(element.innerText)}`);
    }
  }
  return found;
}
