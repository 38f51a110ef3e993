// What was typed in a form. It lasts as long as the browser's tab, reloads included.

import { PageConfig } from '@jupyterlab/coreutils';
import { Dispatch, SetStateAction, useEffect, useState } from 'react';

/** As `useState`, but the value is kept under `name`. In `localStorage` it outlasts the tab. */
export function useDraft<T>(
  name: string,
  blank: T,
  storage = sessionStorage
): [T, Dispatch<SetStateAction<T>>] {
  // The users of a hub share an origin, and so a storage.
  const key = `gpulab:${PageConfig.getBaseUrl()}:${name}`;
  const [value, setValue] = useState<T>(() => JSON.parse(storage.getItem(key) ?? 'null') ?? blank);
  useEffect(() => storage.setItem(key, JSON.stringify(value)), [storage, key, value]);
  return [value, setValue];
}
