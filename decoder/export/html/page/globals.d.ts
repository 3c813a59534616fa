// What the page uses of the libraries, and what is too new for TypeScript's own declarations.

declare class DecompressionStream extends TransformStream<Uint8Array, Uint8Array> {
  constructor(format: "deflate");
}

declare const d3: {
  select(element: Element): { datum(data: Frame): { call(chart: Chart): void } };
  ticks(from: number, to: number, count: number): number[];
  bisectRight(sorted: ArrayLike<number>, value: number): number;
};

interface Frame {
  name: string;
  value: number;
  children: Frame[];
  fade: boolean;
  node: number;
}

interface Chart {
  width(pixels: number): Chart;
  height(pixels: number): Chart;
  cellHeight(pixels: number): Chart;
  inverted(is: boolean): Chart;
  transitionDuration(ms: number): Chart;
  tooltip(tip: { show(event: MouseEvent, frame: { data: Frame }): void; hide(): void }): Chart;
  setColorMapper(colour: (frame: { data: Frame }) => string): Chart;
  onClick(handler: (frame: { data: Frame }) => void): Chart;
  update(data: Frame): Chart;
}

declare const flamegraph: { default(): Chart };
