// The live decoder's controls. Each row is a toolbar of spin buttons, with one stop for Tab.
// Only a click, a tap or a key selects a cell: passing over it, by Tab or a swipe, changes nothing.

const PIXELS_PER_UNIT = 30;
const KEY_STEPS = { ArrowUp: 0.1, ArrowDown: -0.1, PageUp: 1, PageDown: -1 };
const KEY_MOVES = { ArrowLeft: -1, ArrowRight: 1, Enter: 0, " ": 0 };

class Grid {
  constructor(form, paint) {
    this.form = form;
    this.paint = paint;
    this.limit = Number(form.dataset.limit);
    this.step = Number(form.elements.value.step);
    this.rows = [...form.querySelectorAll("[role=toolbar]")];
    const columns = form.querySelector(".heads").children.length - 1;
    this.cells = this.rows.map((_, row) =>
      Array.from({ length: columns }, (_, column) => this.addCell(row, column)),
    );
    // Each basis keeps its own values, so that switching back loses nothing.
    this.bases = [false, true].map(() => this.rows.map(() => new Float32Array(columns)));
    this.row = this.column = 0;

    const { value, principal, clear } = form.elements;
    value.addEventListener("input", () => this.set(value.valueAsNumber));
    principal.addEventListener("change", () => this.show());
    clear.addEventListener("click", () => {
      for (const values of this.bases.flat()) values.fill(0);
      this.show();
    });
    form.addEventListener("submit", (event) => event.preventDefault());
    this.show();
  }

  get principal() { return this.form.elements.principal.checked; }
  get values() { return this.bases[Number(this.principal)]; }
  get value() { return this.values[this.row][this.column]; }

  addCell(row, column) {
    const cell = this.rows[row].appendChild(document.createElement("span"));
    cell.setAttribute("role", "spinbutton");
    cell.setAttribute("aria-valuemin", -this.limit);
    cell.setAttribute("aria-valuemax", this.limit);
    cell.tabIndex = column ? -1 : 0;
    cell.addEventListener("click", () => this.select(row, column));
    cell.addEventListener("keydown", (event) => this.press(row, column, event));
    cell.addEventListener("pointerdown", (event) => this.drag(row, column, event));
    return cell;
  }

  select(row, column) {
    this.cells[row].forEach((cell, n) => { cell.tabIndex = n === column ? 0 : -1; });
    this.cells[row][column].focus({ preventScroll: true });
    this.row = row;
    this.column = column;
    this.show();
  }

  set(value) {
    const stepped = Math.round(value / this.step) * this.step;
    this.values[this.row][this.column] = Math.max(-this.limit, Math.min(this.limit, stepped));
    this.show();
  }

  press(row, column, event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const { key } = event, targets = { Home: -this.limit, End: this.limit, 0: 0 };
    if (!(key in KEY_STEPS || key in KEY_MOVES || key in targets)) return;
    event.preventDefault();
    const next = column + (KEY_MOVES[key] ?? 0);
    this.select(row, this.cells[row][next] ? next : column);
    if (key in KEY_STEPS) this.set(this.value + KEY_STEPS[key]);
    else if (key in targets) this.set(targets[key]);
  }

  // A finger or a pen scrolls the page, and sets values with the slider.
  drag(row, column, down) {
    if (down.button || down.pointerType !== "mouse") return;
    this.select(row, column);
    const cell = this.cells[row][column], start = this.value;
    cell.setPointerCapture(down.pointerId);
    cell.onpointermove = (move) => this.set(start + (down.clientY - move.clientY) / PIXELS_PER_UNIT);
    cell.onlostpointercapture = () => { cell.onpointermove = null; };
  }

  show() {
    const axis = this.principal ? "component" : "dimension";
    this.cells.forEach((cells, row) => {
      this.rows[row].classList.toggle("active", row === this.row);
      cells.forEach((cell, column) => {
        const value = this.values[row][column];
        cell.classList.toggle("selected", row === this.row && column === this.column);
        cell.style.setProperty("--value", value / this.limit);
        cell.setAttribute("aria-valuenow", value.toFixed(2));
        cell.setAttribute("aria-label", `${axis} ${column + 1}`);
      });
    });
    const shown = this.value.toFixed(2).replace("-", "−");
    this.form.querySelector("output").textContent = `${axis} ${this.column + 1}: ${shown}`;
    this.form.querySelector(".drawn").textContent = this.rows[this.row].getAttribute("aria-label");
    this.form.elements.value.value = this.value;
    this.repaintSoon();
  }

  // A drag sends more events than the convolutional decoder can draw.
  repaintSoon() {
    const canvas = this.form.querySelector("canvas");
    if (canvas.getAttribute("aria-busy") === "true") return;
    canvas.setAttribute("aria-busy", true);
    requestAnimationFrame(() => {
      const asked = [this.row, this.values[this.row], this.principal];
      if (String(asked) !== this.painted) this.paint(...asked);
      this.painted = String(asked);
      canvas.setAttribute("aria-busy", false);
    });
  }
}

// The notice stands in the page as it is written, since <noscript> misses a script that is blocked.
for (const decoder of document.querySelectorAll(".decoder")) {
  const form = decoder.querySelector("form"), notice = decoder.previousElementSibling;
  const data = JSON.parse(form.querySelector("script").textContent);
  notice.textContent = "Loading the decoder.";
  loadPainter(data, form.querySelector("canvas")).then(
    (paint) => {
      new Grid(form, paint);
      notice.remove();
      decoder.hidden = false;
    },
    (error) => {
      notice.textContent = "This browser cannot run the live decoder. The rest of the page is complete.";
      throw error;
    },
  );
}
