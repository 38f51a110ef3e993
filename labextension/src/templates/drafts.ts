// What was typed in the template form. It lasts as long as the browser's tab, reloads included.

import { PageConfig } from '@jupyterlab/coreutils';
import { Dispatch, SetStateAction, useEffect, useState } from 'react';

/** As `useState`, but the value is kept under `name`. */
export function useDraft<T>(name: string, blank: T): [T, Dispatch<SetStateAction<T>>] {
  // The users of a hub share an origin, and so a storage.
  const key = `gpulab:${PageConfig.getBaseUrl()}:${name}`;
  const [value, setValue] = useState<T>(
    () => JSON.parse(sessionStorage.getItem(key) ?? 'null') ?? blank
  );
  useEffect(() => sessionStorage.setItem(key, JSON.stringify(value)), [key, value]);
  return [value, setValue];
}
