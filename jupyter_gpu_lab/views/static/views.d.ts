// The types of views.js, for the Lab extension.

export type Series = Record<'mean' | 'max', (number | null)[]>;

export function formatSize(bytes: number): string;

export function formatDuration(seconds: number): string;

export function chart(times: number[], series: Series, top: number | null, label: string): SVGElement;

export function createView(
  host: HTMLElement,
  t?: (text: string) => string
): { update(data: object): void };
