// The list of classes, in which they are highlighted and named.

const totalDuration = recordings.reduce((sum, { duration }) => sum + duration, 0);

class Legend {
  #items = new Map();
  #coloring;

  /** `onHighlight` gets a class or null. `onRename` gets a class and the text of its input. */
  constructor(onHighlight, onRename) {
    Object.assign(this, { onHighlight, onRename });
  }

  /** Keeps the elements of the classes that remain, because one of them may have the focus. */
  showClasses(coloring, getText) {
    this.#coloring = coloring;
    for (const [name, item] of this.#items) {
      if (coloring.durations.has(name)) continue;
      this.#items.delete(name);
      item.remove();
    }
    const list = getElement("legend");
    coloring.names.forEach((name, index) => {
      if (!this.#items.has(name)) list.insertBefore(this.#createItem(name), list.children[index] ?? null);
      const item = this.#items.get(name);
      const [button, input, share] = item.children;
      const percentage = (100 * coloring.durations.get(name)) / totalDuration;
      item.classList.toggle("highlighted", coloring.highlighted === name);
      button.style.background = toCssColor(coloring.getColor(name));
      input.value = getText(name);
      share.textContent = percentage < 1 ? "<1%" : `${Math.round(percentage)}%`;
    });
  }

  #createItem(name) {
    const onclick = () => this.onHighlight(this.#coloring.highlighted === name ? null : name);
    const title = `Highlight and play ${name}`;
    const input = createElement("input", { placeholder: `Name ${name}`, ariaLabel: `Name of ${name}` });
    input.setAttribute("list", "class-names");
    input.onchange = () => this.onRename(name, input.value);
    const item = createElement(
      "li",
      {},
      createElement("button", { title, ariaLabel: title, onclick }, "▶\uFE0E"),
      input,
      createElement("span", { className: "hint", title: "Share of the total duration" }),
    );
    this.#items.set(name, item);
    return item;
  }
}
