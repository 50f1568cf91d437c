title: UCF101
credit: Soomro, Zamir and Shah, 2012
classes: 101
sizes: {train: 7639, val: 1898, test: 3783}
images:
  layout: files
  get: the stills, UCF-101-midframes.zip, from https://drive.google.com/file/d/10Jqome3vtUA2keJkNanAiFpgbyC9Hc2O/view
  archives: 'UCF-101-midframes\.zip'
  mark: '[A-Z]\w*/v_\w+_g\d\d_c\d\d\.jpg'
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/UCF101_concepts_gpt-4o_final.json
    sha256: 8aadfbee0e41ad2c748f9d225750ee454d372e0b2c515d8aa2914f52f28d415f
  class_list:
    path: data/classes_name/UCF101_classes.txt
    sha256: 752477292dc21efa232652d53282c8afb107f1beead19a5334f0d551e6219352
  splits:
    train:
      path: dataset/UCF101/splits/class2images_train.p
      sha256: 052e31a50eae7aa2e47788ed515e0beab6f5465dc93f0c7a842b501d5df6a093
    val:
      path: dataset/UCF101/splits/class2images_val.p
      sha256: 529f50816dd94f37b14ad664f6e8c9711e20e1cca6461ad70908992625e68a6d
    test:
      path: dataset/UCF101/splits/class2images_test.p
      sha256: 073e801ed465d3d298c117b1849e41989f447e4b96ff211590e12ff0d544b3b8
